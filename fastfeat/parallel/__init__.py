"""Threads, helper processes, clusters, and the runner that spreads a job over them."""
