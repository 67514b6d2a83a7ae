from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"),)

    operations = (
        migrations.AddField(
            model_name="customer",
            name="plan",
            field=models.CharField(
                choices=[("free", "Free"), ("pro", "Pro")], default="free", max_length=10
            ),
        ),
    )
