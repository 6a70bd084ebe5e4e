"""How a machine gets its keys: sealed to a master, issued by a master, or granted to a node that Google vouches for."""
