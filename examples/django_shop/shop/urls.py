from django.urls import path

from shop.views import customer_changed

urlpatterns = [path("webhooks/customers/<int:customer_id>", customer_changed)]
