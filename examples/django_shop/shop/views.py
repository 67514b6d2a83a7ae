from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from shop.models import Customer
from shop.tasks import SCHEDULES, customers


@csrf_exempt
@require_POST
def customer_changed(request: HttpRequest, customer_id: int) -> JsonResponse:
    # A real webhook first checks the sender's signature of request.body: see docs/howto/django.md.
    customer = Customer.objects.filter(pk=customer_id, active=True).first()
    if customer is None:
        return JsonResponse({"detail": "No such customer."}, status=404)
    # The row may be newer than the source's last run.
    customers.add([(customer_id, SCHEDULES[customer.plan])])
    customers.refresh_now(customer_id)
    return JsonResponse({"refreshing": customer_id}, status=202)
