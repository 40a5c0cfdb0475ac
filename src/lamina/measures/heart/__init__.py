"""Cardiac function: which masks make a cycle, and what the ventricles do through it."""
