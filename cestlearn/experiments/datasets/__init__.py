"""The readers of the data sources, which `cestlearn.settings.data_sources` lists."""
