from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("trunkline", "0001_initial"),)
    operations = (
        migrations.CreateModel(
            name="DeclaredQueue",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("options", models.JSONField()),
            ],
            options={"default_permissions": (), "required_db_vendor": "postgresql"},
        ),
    )
