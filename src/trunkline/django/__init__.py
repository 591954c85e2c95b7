"""Trunkline for Django. Add "trunkline.django" to INSTALLED_APPS."""
