"""The experiments of Najafi, Maeda, Koyama and Miyato (NeurIPS 2019)."""
