"""What a model does to rows before it measures them."""
