"""Analyses of fitted outcomes: scans, effect sizes, subgroups, misfit and trees."""
