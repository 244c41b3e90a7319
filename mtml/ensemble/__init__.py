"""Decision rules: from embedded training rows to each class's probability."""
