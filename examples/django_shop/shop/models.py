from django.db import models


class Customer(models.Model):
    active = models.BooleanField(default=True)
    refreshed_at = models.DateTimeField(null=True)
