"""How each kind of column is made. `shardwriter.format.forms` has how it is stored and read."""
