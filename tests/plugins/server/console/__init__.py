"""The web console in real Chromium, against a real server. This is a package so that its tests share one browser."""
