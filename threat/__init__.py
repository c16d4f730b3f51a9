"""What an adversary may do: the norm, the radius, the box and what is fixed."""
