"""More data, or different data? It fits a table, plans runs, forecasts, and gives a verdict."""
