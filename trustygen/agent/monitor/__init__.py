"""The health monitor, which judges the machine for as long as it runs, heals it, and reports."""
