"""What a result is and says, for the terminal, JSON, HTML and Jupyter."""
