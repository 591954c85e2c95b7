from django.db import models


class Order(models.Model):
    reference = models.SlugField(primary_key=True)
    customer = models.EmailField(max_length=200)
    cents = models.PositiveIntegerField()
    invoiced_at = models.DateTimeField(null=True)
    announced_at = models.DateTimeField(null=True)
