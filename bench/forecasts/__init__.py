"""How well forecasts from logs hold on real runs. docs/forecasts.md has the figures."""
