"""Result tables to a page and its plots."""
