"""`trustygen mirror`: fetches what machines would download, and prepares it for each role."""
