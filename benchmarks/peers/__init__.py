"""The comparisons of `side_by_side.py`. Each `*_driver.py` runs in one toolkit's environment."""
