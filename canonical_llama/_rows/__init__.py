"""Files of rows, to which the commands `choose` and `extract` add columns."""
