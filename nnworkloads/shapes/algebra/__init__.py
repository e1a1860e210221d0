"""The canonical expressions behind `Dim`."""
