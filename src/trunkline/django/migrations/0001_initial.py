from django.db import migrations

from trunkline.django.schema import Install


class Migration(migrations.Migration):
    initial = True
    operations = (Install(),)
