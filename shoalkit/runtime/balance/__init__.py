"""Which worker gets which blocks: first placement, and work stealing."""
