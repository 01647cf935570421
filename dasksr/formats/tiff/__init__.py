"""TIFF, with GeoTIFF, COG, OME-TIFF, ImageJ and slides."""
