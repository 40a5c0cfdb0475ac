"""From a data set, a budget and the hardware to a plan."""
