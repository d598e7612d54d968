"""The viewer: maps, spectra and regions in a browser.

Only `server`, `page`, `picture`, `charts` and `controls` import Bokeh. What a click means
is decided in `session` and the modules below it, which run without a browser.
"""
