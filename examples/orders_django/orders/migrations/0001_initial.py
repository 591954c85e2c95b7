from django.db import migrations, models

from trunkline import Client


def create_queues(apps, schema_editor):
    Client(schema_editor.connection).create_queue("webhooks", backoff=30, max_attempts=8)


class Migration(migrations.Migration):
    initial = True
    dependencies = (("trunkline", "0001_initial"),)
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("reference", models.SlugField(primary_key=True, serialize=False)),
                ("customer", models.EmailField(max_length=200)),
                ("cents", models.PositiveIntegerField()),
                ("invoiced_at", models.DateTimeField(null=True)),
                ("announced_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.RunPython(create_queues, migrations.RunPython.noop),
    )
