"""One file for each kind of source. Tables and shards have packages of their own."""
