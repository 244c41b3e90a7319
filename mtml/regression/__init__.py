"""The members of the default regressor, and their weighted average."""
