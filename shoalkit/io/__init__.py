"""Files in, labelled arrays out; and the stores that hold data and results."""
