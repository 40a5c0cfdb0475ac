"""The review score, and the evidence that it rests on."""
