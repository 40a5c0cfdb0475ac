"""From cached slices to augmented batches."""
