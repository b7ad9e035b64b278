"""`cubefarm check`: is a cache current and right, and is this tree slower than another revision."""
