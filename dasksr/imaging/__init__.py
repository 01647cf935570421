"""Operations on one float32 plane. Each mirrors the plane at its edges."""
