"""The ways in which people lay a data set out in folders."""
