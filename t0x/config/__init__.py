"""gin, resolved into typed settings. Nothing beneath this package knows of gin."""
