"""Scale-out on Ray."""
