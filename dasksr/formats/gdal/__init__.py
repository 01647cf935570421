"""What GDAL reads."""
