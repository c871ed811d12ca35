"""A plan turned into pods, Services and ConfigMaps. Pure."""
