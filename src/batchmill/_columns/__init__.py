"""Examples held feature by feature: all values in one array, with offsets."""
