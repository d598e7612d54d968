"""The methods paragraph that ends each report, made from what really ran."""
