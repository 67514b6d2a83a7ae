from django.db import models


class Plan(models.TextChoices):
    FREE = "free"
    PRO = "pro"


class Customer(models.Model):
    plan = models.CharField(max_length=10, choices=Plan.choices, default=Plan.FREE)
    active = models.BooleanField(default=True)
    refreshed_at = models.DateTimeField(null=True)
