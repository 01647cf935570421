"""PNG, JPEG, WebP and HEIF."""
