"""The fit methods, which `cestlearn.settings.fit_methods` lists."""
