"""Operations on one plane of floats. Each mirrors the plane at its edges."""
