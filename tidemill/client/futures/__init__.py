"""Operations on many futures: finding, gathering and waiting for them."""
