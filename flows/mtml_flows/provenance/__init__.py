"""What a run keeps about how it was made, so that a stranger can make it again."""
