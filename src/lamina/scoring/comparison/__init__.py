"""Several methods against one truth, compared patient by patient."""
