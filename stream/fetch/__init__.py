"""Reading datasets: their tables, their byte ranges and their bytes."""
