"""From metrics to each class's probability: rules, and ensembles of rules on several metrics."""
